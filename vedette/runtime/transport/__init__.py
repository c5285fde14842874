"""What servers and clients share: messages, addresses and keys."""
