//! A test layer that simulates vendor markers, faults and device loss.
