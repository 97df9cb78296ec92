"""Third: keeping the evidence on the present talker, and noticing the next one."""
