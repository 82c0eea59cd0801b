//! The table of ratios, in Markdown.

use serde::Deserialize;

const OURS: &str = "tensorbits";
const MOVE_BYTES: &str = "move bytes";

/// The best time of one entrant on one piece of work.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Measurement {
    pub(super) work: String,
    pub(super) entrant: String,
    pub(super) seconds: f64,
    pub(super) values: f64,
    #[serde(skip)]
    pub(super) interface: &'static str,
}

impl Measurement {
    fn speed(&self) -> String {
        match self.values / self.seconds / 1e9 {
            _ if self.values < 1000.0 => format!("{:.1} ns", self.seconds * 1e9),
            rate if rate < 1.0 => format!("{:.0} M/s", rate * 1e3),
            rate => format!("{rate:.1} G/s"),
        }
    }
}

/// A row for each of our entrants, beside the fastest peer and the fastest mover of the same work.
pub(super) fn render(all: &[Measurement]) -> String {
    let mut rows: Vec<_> = all.iter().filter(|ours| ours.entrant.starts_with(OURS)).collect();
    rows.sort_by_key(|ours| all.iter().position(|first| first.work == ours.work));
    let mut table = "| Work | Through | Speed | Fastest peer | Ratio | Of moving the bytes |\n\
                     |---|---|--:|---|--:|--:|\n"
        .to_owned();
    for ours in rows {
        let fastest = |is_mover: bool| {
            let rivals = all
                .iter()
                .filter(|rival| rival.work == ours.work && !rival.entrant.starts_with(OURS));
            rivals
                .filter(|rival| (rival.entrant == MOVE_BYTES) == is_mover)
                .min_by(|a, b| a.seconds.total_cmp(&b.seconds))
        };
        let (peer, ratio) = fastest(false).map_or(Default::default(), |peer| {
            (
                format!("{}, {}", peer.entrant, peer.speed()),
                format!("{:.1}×", peer.seconds / ours.seconds),
            )
        });
        let share =
            fastest(true).map(|mover| format!("{:.0}%", 100.0 * mover.seconds / ours.seconds));
        let (through, speed) = (ours.entrant.replacen(OURS, ours.interface, 1), ours.speed());
        table += &format!(
            "| {} | {through} | {speed} | {peer} | {ratio} | {} |\n",
            ours.work,
            share.unwrap_or_default()
        );
    }
    table
}

#[test]
fn each_of_ours_meets_the_fastest_peer_of_its_work() {
    let entrants = [
        ("cast", "tensorbits search", 2e-6),
        ("cast", "slow", 9e-5),
        ("cast", "fast", 8e-6),
        ("cast", MOVE_BYTES, 1e-6),
        ("alone", OURS, 8e-6),
    ];
    let all = entrants.map(|(work, entrant, seconds)| Measurement {
        work: work.into(),
        entrant: entrant.into(),
        seconds,
        values: 4000.0,
        interface: "Rust",
    });
    let expected = [
        "| cast | Rust search | 2.0 G/s | fast, 500 M/s | 4.0× | 50% |",
        "| alone | Rust | 500 M/s |  |  |  |",
    ];
    assert_eq!(render(&all).lines().skip(2).collect::<Vec<_>>(), expected);
}
