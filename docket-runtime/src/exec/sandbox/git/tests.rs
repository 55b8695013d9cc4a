//! Tests against real git.
