"""The stores that come with picoflow. An engine finds them by URL scheme."""
