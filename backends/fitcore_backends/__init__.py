"""fitcore's own backends. fitcore finds them by entry point, as it would anyone else's."""
