//! SPIR-V hashes, store, debug twins and line tables.
