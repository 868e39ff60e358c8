"""Every change of a job's status. The worker, the admin and the command share these."""
