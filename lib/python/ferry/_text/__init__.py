"""The parts of `ferry.chat`."""
