//! What the lake formats share.
