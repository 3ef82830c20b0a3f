"""What one server process holds, whatever protocol reaches it."""
