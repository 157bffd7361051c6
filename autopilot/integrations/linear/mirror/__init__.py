"""The two-way mirror of the board in a Linear team.

`exchange` runs one cycle: `polling` reads Linear, `inbound` applies the result, `outbox` derives
the pending writes and `outbound` sends them. Only cli, web, maintenance and jobs import this
package.
"""

JOB_NAME = "sync:linear"
LOCK_NAME = "linear"  # serialises exchanges across processes
