"""From a form to a certified result. `driver.solve` is the way in."""
