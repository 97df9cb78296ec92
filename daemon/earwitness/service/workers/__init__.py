"""`workers: N`: processes that hear the calls, behind one supervisor that has the sockets and the sinks."""
