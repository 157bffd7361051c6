"""The reconciler: each pass observes the state, plans with a pure function, and acts."""
