"""WebSocket, and what each telephone platform says over it."""
