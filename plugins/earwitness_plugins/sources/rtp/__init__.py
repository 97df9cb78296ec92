"""RTP, from the socket to a leg's samples."""
