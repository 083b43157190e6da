"""From the text of a formula to the terms that it asks for."""
