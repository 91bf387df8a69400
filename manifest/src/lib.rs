//! The layer's settings and its manifest.
