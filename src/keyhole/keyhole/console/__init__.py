"""The browser console, on viser. It knows no ROS: a node feeds it statuses and sends what it asks for."""
