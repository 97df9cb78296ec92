"""The forensic comparison of a known recording with a questioned one."""
