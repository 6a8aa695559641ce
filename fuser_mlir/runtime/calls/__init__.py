"""What happens between a call's arguments and the plan that serves them."""
