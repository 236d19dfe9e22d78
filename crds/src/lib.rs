//! The CdcPipeline API.
