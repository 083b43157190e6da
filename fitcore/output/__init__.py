"""Tables, plots and progress bars, made from plain values."""
