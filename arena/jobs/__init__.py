"""What each job computes. The source of these modules is part of the job keys."""
