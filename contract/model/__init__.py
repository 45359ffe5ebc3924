"""What a run remembers, is asked, orders and is told. These models are stored in histories."""
