"""The far ends of a server's sockets."""
