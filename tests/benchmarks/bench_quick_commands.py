"""The commands that must start quickly, beside the imports that they cannot avoid."""

from tests.benchmarks.bench_commands import WITH_TARGET, Timer, measure_commands


def measure():
    baseline = "`import click, peewee`"
    yield from measure_commands(WITH_TARGET, Timer.measure_ratio, (0, 100_000), "×", 1.5, baseline)
