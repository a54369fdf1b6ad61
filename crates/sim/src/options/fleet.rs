//! The options of what surrounds the replicas: the router, disaggregation, offload, scaling
//! and prices.

use std::fmt;
use std::str::FromStr;

use clap::{Args, ValueEnum};
use serde::{Deserialize, Serialize};
use servesim_base::{Error, Result};
use servesim_files::excerpt;

use super::{DeploymentOptions, stored, values};
use crate::text::{display_as_serialized, serde_as_flag_text};

/// How requests reach replicas.
#[derive(Debug, Clone, Default, PartialEq, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Routing")]
#[non_exhaustive]
pub struct RoutingOptions {
    /// Which replica, and which DP rank, gets a request [default: round-robin; least-loaded in a decode pool]
    #[arg(long, value_name = "NAME")]
    pub router: Option<RouterName>,
    /// How stale the router's view of the replicas is [default: 0, or 0.05 for prefix-history]
    #[arg(long, value_name = "SECONDS", value_parser = values::finite::<f64>)]
    pub router_delay: Option<f64>,
    /// How much a cached prefix counts against load [default: 8 for prefix-aware, 1 for prefix-history]
    #[arg(long, value_name = "WEIGHT", value_parser = values::finite::<f64>)]
    pub router_cache_weight: Option<f64>,
    /// A replica with this many requests waiting rejects new ones
    #[arg(long, value_name = "N")]
    pub max_queued_requests: Option<u32>,
}

/// Separate pools for prefill and decode. Any of these turns disaggregation on.
#[derive(Debug, Clone, Default, PartialEq, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Disaggregation (a pool inherits what it does not set)")]
#[non_exhaustive]
pub struct PoolOptions {
    /// Replicas that compute prompts [default: 1]
    #[arg(long, value_name = "N")]
    pub prefill_replicas: Option<u32>,
    /// Their --gpu
    #[arg(long, value_name = "GPU")]
    pub prefill_gpu: Option<String>,
    /// Their --tp
    #[arg(long, value_name = "N")]
    pub prefill_tp: Option<u32>,
    /// Their --pp
    #[arg(long, value_name = "N")]
    pub prefill_pp: Option<u32>,
    /// Their --dp
    #[arg(long, value_name = "N")]
    pub prefill_dp: Option<u32>,
    /// Their --ep
    #[arg(long, value_name = "N")]
    pub prefill_ep: Option<u32>,
    /// Any other deployment flags for them alone, such as "--max-num-batched-tokens 16384"
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    #[serde(serialize_with = "stored::pool_args")]
    pub prefill_args: Option<String>,
    /// Replicas that compute outputs [default: 1]
    #[arg(long, value_name = "N")]
    pub decode_replicas: Option<u32>,
    /// Their --gpu
    #[arg(long, value_name = "GPU")]
    pub decode_gpu: Option<String>,
    /// Their --tp
    #[arg(long, value_name = "N")]
    pub decode_tp: Option<u32>,
    /// Their --pp
    #[arg(long, value_name = "N")]
    pub decode_pp: Option<u32>,
    /// Their --dp
    #[arg(long, value_name = "N")]
    pub decode_dp: Option<u32>,
    /// Their --ep
    #[arg(long, value_name = "N")]
    pub decode_ep: Option<u32>,
    /// Any other deployment flags for them alone
    #[arg(long, value_name = "FLAGS", allow_hyphen_values = true)]
    #[serde(serialize_with = "stored::pool_args")]
    pub decode_args: Option<String>,
    /// What one GPU sends or receives between the pools, in GB/s [default: by its links]
    #[arg(long, value_name = "GB_PER_S", value_parser = values::finite::<f64>)]
    pub kv_transfer_bandwidth: Option<f64>,
}

/// Where KV is kept besides the GPUs.
#[derive(Debug, Clone, Default, PartialEq, Args, Serialize, Deserialize)]
#[command(next_help_heading = "KV offload (sizes are per replica or DP rank, over all its GPUs)")]
#[non_exhaustive]
pub struct OffloadOptions {
    /// Host memory for KV [default: 0, none]
    #[arg(long, value_name = "GIB", value_parser = values::finite::<f64>)]
    pub kv_offloading_size: Option<f64>,
    /// What one GPU copies from host memory, in GB/s [default: as the GPU's link to the host]
    #[arg(long, value_name = "GB_PER_S", value_parser = values::finite::<f64>)]
    pub kv_offloading_bandwidth: Option<f64>,
    /// A further tier behind host memory, such as a local drive [default: 0, none]
    #[arg(long, value_name = "GIB", value_parser = values::finite::<f64>)]
    pub kv_disk_size: Option<f64>,
    /// What that tier reads, in GB/s [default: 6]
    #[arg(long, value_name = "GB_PER_S", value_parser = values::finite::<f64>)]
    pub kv_disk_bandwidth: Option<f64>,
}

/// How the number of replicas follows the load, and what they cost.
#[derive(Debug, Clone, Default, PartialEq, Args, Serialize, Deserialize)]
#[command(next_help_heading = "Autoscaling and cost")]
#[non_exhaustive]
pub struct ScalingOptions {
    /// Adds and removes replicas to keep this near its target
    #[arg(long, value_name = "METRIC")]
    pub autoscale: Option<ScalingMetricName>,
    /// The value per replica to aim for [default: 4 waiting, 32 requests, or 0.7 of the cache]
    #[arg(long, value_name = "VALUE", value_parser = values::finite::<f64>)]
    pub autoscale_target: Option<f64>,
    /// The fewest replicas, and those at the start unless --replicas is more [default: 1]
    #[arg(long, value_name = "N")]
    pub min_replicas: Option<u32>,
    /// The most [default: 64, or --replicas if that is more]
    #[arg(long, value_name = "N")]
    pub max_replicas: Option<u32>,
    /// The time between two decisions [default: 15]
    #[arg(long, value_name = "SECONDS", value_parser = values::finite::<f64>)]
    pub autoscale_interval: Option<f64>,
    /// From ordering a replica to its first request [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = values::finite::<f64>)]
    pub startup_delay: Option<f64>,
    /// How long fewer replicas must have been enough before one is removed [default: 300]
    #[arg(long, value_name = "SECONDS", value_parser = values::finite::<f64>)]
    pub scale_down_delay: Option<f64>,
    /// What an hour of one GPU costs, such as h100=2.5 (repeatable)
    #[arg(long, value_delimiter = ',', value_name = "GPU=PRICE")]
    #[serde(default, deserialize_with = "values::one_or_more")]
    pub price: Option<Vec<Price>>,
}

impl DeploymentOptions {
    /// Whether any option of this file is set.
    pub(crate) fn describe_a_fleet(&self) -> bool {
        (&self.routing, &self.pools, &self.offload, &self.scaling)
            != (&Default::default(), &Default::default(), &Default::default(), &Default::default())
    }
}

/// The built-in routers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum RouterName {
    /// Each replica in turn
    #[value(alias = "round_robin")]
    RoundRobin,
    /// Any, by chance
    Random,
    /// The one with the fewest unfinished requests
    #[value(alias = "least_loaded")]
    LeastLoaded,
    /// The less loaded of two drawn by chance
    #[value(alias = "power_of_two")]
    PowerOfTwo,
    /// The same one for all turns of a conversation
    Session,
    /// Cache overlap, weighed against load
    #[value(alias = "prefix_aware")]
    PrefixAware,
    /// Where it sent the prompt's start before, weighed against KV use and queues
    #[value(alias = "prefix_history")]
    PrefixHistory,
}

impl RouterName {
    /// Whether, when it is asked for, it addresses DP ranks. A replica's own balancer already picks
    /// the least loaded one.
    #[doc(hidden)]
    pub fn picks_ranks(self) -> bool {
        self != Self::LeastLoaded
    }

    pub(crate) fn follows_prefixes(self) -> bool {
        matches!(self, Self::PrefixAware | Self::PrefixHistory)
    }
}

display_as_serialized!(RouterName);

/// What an autoscaler watches.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ScalingMetricName {
    /// Requests that wait
    Queue,
    /// Requests that wait or run
    Requests,
    /// The share of the KV cache in use
    KvUtilization,
}

/// What an hour of one GPU costs, in any currency: `h100=2.5`.
#[derive(Debug, Clone, PartialEq)]
pub struct Price {
    /// Anything that `--gpu` takes.
    pub gpu: String,
    /// The price.
    pub per_hour: f64,
}

impl FromStr for Price {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let price = text.rsplit_once('=').and_then(|(gpu, price)| {
            let per_hour = values::finite(price).ok().filter(|it| (1e-9..1e9).contains(it))?;
            Some(Self { gpu: gpu.trim().to_owned(), per_hour })
        });
        price.ok_or_else(|| {
            Error::new(format!("`{}` is not a price", excerpt(text)))
                .fix("write a GPU and what an hour of it costs, such as h100=2.5")
        })
    }
}

impl fmt::Display for Price {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.gpu, self.per_hour)
    }
}

serde_as_flag_text!(Price);
