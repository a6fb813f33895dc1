"""Run the job of `kvstore lock`, and make sure that none of its processes outlives the lock."""
