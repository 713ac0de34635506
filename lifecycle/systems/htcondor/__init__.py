"""HTCondor's records: the job event log, the epoch history and condor_history."""
