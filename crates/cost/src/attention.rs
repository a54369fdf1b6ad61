//! The attention of one kind of layer. Its time changes with every step, so in decoding it is
//! remembered as straight pieces over the context.

use rustc_hash::FxHashMap;
use servesim_base::{Component, Evidence, Nanos};
use servesim_engine::{Batch, Phase};
use servesim_measure::Work;

use crate::breakdown::{Breakdown, Estimate, Part};
use crate::memo::Memo;
use crate::mixer::Mixer;
use crate::sources::Sources;

/// Pieces per doubling of the mean context, as a power of two.
const PIECE_BITS: u32 = 3;
/// The longest prompt whose estimate is remembered.
const LONGEST_REMEMBERED: u32 = 8192;

/// The requests, tokens, first context and launch of a piece.
type Start = (u32, u32, u64, bool);

#[derive(Debug, Clone)]
pub struct Attention {
    mixer: Mixer,
    layers: u64,
    pieces: Vec<Piece>,
    /// Their indices.
    places: FxHashMap<Start, usize>,
    /// The estimates at the ends of pieces.
    pub known: Memo<Start, [Estimate; 2]>,
    /// The latest two in use, which most often serve the next step too: microbatches and a
    /// drafter's passes take turns.
    recent: [usize; 2],
    /// By tokens, and then by launch, the estimate for one whole prompt. Most are asked for again.
    prompts: Vec<Option<Estimate>>,
    breakdown: Breakdown,
}

#[derive(Debug, Clone, Copy)]
struct Piece {
    work: Work,
    with_launch: bool,
    /// The summed context at which the next piece starts. This one starts at `work.context`.
    end: u64,
    /// Its first point, which may be a measured one, and what holds for the others.
    estimates: [Estimate; 2],
    nanos_per_token: f64,
    /// The time of the steps on each.
    spent: [Nanos; 2],
}

/// The time of all layers as the context grows, to the end of a piece. Integers are signed where
/// that makes converting them one instruction.
#[derive(Debug, Clone, Copy)]
pub struct Line {
    start: f64,
    nanos_per_token: f64,
    past_start: i64,
    /// The growth at which it no longer holds.
    room: u64,
    layers: u64,
    piece: usize,
}

impl Line {
    /// How many steps stay on it, if each adds `growth` tokens.
    #[inline]
    pub fn steps(&self, growth: u64) -> u64 {
        if growth > 0 { self.room.div_ceil(growth) } else { u64::MAX }
    }

    /// The time once the context has `grown` by so many tokens.
    #[inline(always)]
    pub fn at(&self, grown: u64) -> Nanos {
        let rise = self.nanos_per_token * (self.past_start + grown as i64) as f64;
        Nanos((self.start + rise) as i64 as u64) * self.layers
    }
}

impl Attention {
    pub fn new(mixer: Mixer, layers: u32) -> Self {
        Self {
            mixer,
            layers: layers.into(),
            pieces: Vec::new(),
            places: FxHashMap::default(),
            known: Memo::default(),
            recent: [0; 2],
            prompts: Vec::new(),
            breakdown: Breakdown::default(),
        }
    }

    /// Estimates this step's attention in all the layers, and records it `uses` times.
    #[inline(always)]
    pub fn visit(
        &mut self,
        batch: &Batch,
        with_launch: bool,
        uses: u64,
        sources: &Sources,
    ) -> Part {
        let Some(line) = self.line(batch, with_launch, sources) else {
            return self.visit_in_full(batch, with_launch, uses, sources);
        };
        self.spend(&line, line.at(0), uses)
    }

    /// The line that a step of decodes lies on. A piece's first point is a line by itself, unless its
    /// pairs differ: then it has none, and is estimated in full.
    #[inline(always)]
    pub fn line(&mut self, batch: &Batch, with_launch: bool, sources: &Sources) -> Option<Line> {
        if batch.prefill.tokens > 0 {
            return None;
        }
        let decode = self.mixer.decode_work(&batch.decode);
        let covers = |&index: &usize| {
            self.pieces.get(index).is_some_and(|it| it.covers(decode, with_launch))
        };
        let index = self.recent.into_iter().find(covers);
        let index = index.unwrap_or_else(|| self.find_piece(decode, with_launch, sources));
        let piece = &self.pieces[index];
        let is_past_start = decode.context > piece.work.context;
        (is_past_start || decode.pairs == piece.work.pairs).then(|| Line {
            start: piece.estimates[0].time.0 as i64 as f64,
            nanos_per_token: piece.nanos_per_token,
            past_start: (decode.context - piece.work.context) as i64,
            room: if is_past_start { piece.end - decode.context } else { 1 },
            layers: self.layers,
            piece: index,
        })
    }

    /// By how many tokens its context grows with each step of `requests` that decode, `growing` of
    /// which have a limited attention that is not yet at its limit.
    #[inline]
    pub fn growth(&self, requests: u32, growing: u32) -> u64 {
        u64::from(if self.mixer.is_local() { growing } else { requests })
    }

    /// Records `time` on a line, `uses` times.
    #[inline(always)]
    pub fn spend(&mut self, line: &Line, time: Nanos, uses: u64) -> Part {
        let piece = &mut self.pieces[line.piece];
        let point = usize::from(line.past_start > 0);
        piece.spent[point] += time * uses;
        Estimate { time, ..piece.estimates[point] }.part()
    }

    #[inline(never)]
    fn visit_in_full(
        &mut self,
        batch: &Batch,
        with_launch: bool,
        uses: u64,
        sources: &Sources,
    ) -> Part {
        let Phase { sequences, tokens, longest_context, .. } = batch.prefill;
        let (mut total, mut of_prefill) = (Part::default(), &mut None);
        if (sequences, longest_context) == (1, tokens) && tokens <= LONGEST_REMEMBERED {
            let index = 2 * tokens as usize + usize::from(with_launch);
            self.prompts.resize(self.prompts.len().max(index + 1), None);
            of_prefill = &mut self.prompts[index];
        }
        for estimate in
            kernels(self.mixer, batch, with_launch, sources, of_prefill).into_iter().flatten()
        {
            let estimate = Estimate { time: estimate.time * self.layers, ..estimate };
            self.breakdown.add(Component::Attention, estimate, uses);
            total = total + estimate.part();
        }
        total
    }

    /// Adds this step's attention to `breakdown`, and records nothing.
    pub fn estimate_into(&self, breakdown: &mut Breakdown, batch: &Batch, sources: &Sources) {
        let kernels = kernels(self.mixer, batch, false, sources, &mut None).into_iter().flatten();
        kernels.for_each(|estimate| breakdown.add(Component::Attention, estimate, self.layers));
    }

    pub fn add_into(&self, breakdown: &mut Breakdown) {
        breakdown.add_all(&self.breakdown, 1);
        for (estimate, time) in
            self.pieces.iter().flat_map(|it| it.estimates.into_iter().zip(it.spent))
        {
            breakdown.add(Component::Attention, Estimate { time, ..estimate }, 1);
        }
    }

    #[inline(never)]
    fn find_piece(&mut self, decode: Work, with_launch: bool, sources: &Sources) -> usize {
        let requests = u64::from(decode.sequences);
        let mean = (decode.context / requests).max(1);
        let width = mean.ilog2().saturating_sub(PIECE_BITS);
        let [first, end] = [0, 1].map(|next| (((mean >> width) + next) << width) * requests);
        let (mixer, key) = (self.mixer, (decode.sequences, decode.tokens, first, with_launch));
        let new_piece = || {
            let at = |context| Work {
                context,
                pairs: context / requests * u64::from(decode.tokens),
                ..decode
            };
            let estimate = |context| {
                sources.estimate(&mixer.operator(Work::default(), at(context)), with_launch)
            };
            let [start, finish] = self.known.get_or(key, || [first, end].map(estimate));
            let evidence = start.evidence.max(finish.evidence).max(Evidence::Interpolated);
            let nanos_per_token =
                (finish.time.0 as f64 - start.time.0 as f64) / (end - first) as f64;
            self.pieces.push(Piece {
                work: at(first),
                with_launch,
                end,
                estimates: [start, Estimate { evidence, ..start }],
                nanos_per_token,
                spent: [Nanos::ZERO; 2],
            });
            self.pieces.len() - 1
        };
        let index = *self.places.entry(key).or_insert_with(new_piece);
        self.recent = [index, self.recent[0]];
        index
    }
}

/// One layer's prefill and decode; or both at once, if they were measured so. `of_prefill` holds
/// the first if that is known, and is left holding it.
fn kernels(
    mixer: Mixer,
    batch: &Batch,
    with_launch: bool,
    sources: &Sources,
    of_prefill: &mut Option<Estimate>,
) -> [Option<Estimate>; 2] {
    let none = Work::default();
    let (prefill, decode) = (mixer.work(&batch.prefill), mixer.decode_work(&batch.decode));
    if matches!(mixer, Mixer::Heads(_))
        && let Some(estimate) = sources.measured(&mixer.operator(prefill, decode), with_launch)
    {
        return [Some(estimate), None];
    }
    let estimate =
        |prefill, decode| sources.estimate(&mixer.operator(prefill, decode), with_launch);
    [
        (prefill.tokens > 0).then(|| *of_prefill.get_or_insert_with(|| estimate(prefill, none))),
        (decode.tokens > 0).then(|| estimate(none, decode)),
    ]
}

impl Piece {
    #[inline]
    fn covers(&self, decode: Work, with_launch: bool) -> bool {
        (decode.sequences, decode.tokens) == (self.work.sequences, self.work.tokens)
            && self.with_launch == with_launch
            && (self.work.context..self.end).contains(&decode.context)
    }
}
