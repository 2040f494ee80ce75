"""What the controller of each kind of job makes of its object, one kind in each file."""
