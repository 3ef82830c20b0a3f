"""A GPU as a device: a picture goes up once, as bytes, and only its boxes come back."""
