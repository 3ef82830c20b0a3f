"""What releases have promised, written out. Add to these tests; never change or drop an entry."""
