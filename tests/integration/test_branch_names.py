import subprocess

from hypothesis import given, settings
from hypothesis import strategies as st

from autopilot.policy.publishing import get_branch_name_refusal


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["a", "a", ".", "/", "-", ".lock"]), max_size=5).map("".join))
def test_every_name_that_passes_is_one_that_git_accepts(branch):
    if not get_branch_name_refusal(branch):
        subprocess.run(["git", "check-ref-format", f"refs/heads/{branch}"], check=True)
