"""Complete flows that come with picoflow. Their vendors are simulations, and all their data is invented."""
