"""The canonical form that every problem compiles to and every backend starts from."""
