"""One problem on several backends: whether they agree, and which is the fastest."""
