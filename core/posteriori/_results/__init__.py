"""What methods return, and when an integrator may stop."""
