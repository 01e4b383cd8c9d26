"""One adapter for each array library, all behind the protocol in protocol.py."""
