//! From a snapshot to a report.
