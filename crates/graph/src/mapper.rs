//! The map from operations to the coordinates they use.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::{ConnectionSpec, ControlTag, CoordinateTag, Tag};

/// One entry of a [`Mapper`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    /// The operation.
    pub control: ControlTag,
    /// The dimension or edge that it uses.
    pub coordinate: CoordinateTag,
    /// The name under which it does.
    pub spec: ConnectionSpec,
}

/// Maps an operation and a spec to an element of the coordinate graph.
///
/// The mapper sees neither graph, so it checks no tag and is not told of deletions.
/// [`KernelGraph::validate`](crate::KernelGraph::validate) does check. Listings are ordered by
/// control tag and then by spec.
#[derive(Clone, Debug, Default)]
#[doc(alias = "ControlToCoordinateMapper")]
pub struct Mapper {
    targets: FxHashMap<Key, CoordinateTag>,
    by_control: BTreeSet<Key>,
    by_coordinate: BTreeSet<(CoordinateTag, Key)>,
}

type Key = (ControlTag, ConnectionSpec);

/// The least key of an operation: `Empty` sorts before every other spec.
fn first_key(control: ControlTag) -> Key {
    (control, ConnectionSpec::Empty)
}

impl Mapper {
    /// Connects `control` to `coordinate`. Returns the coordinate that this replaces, if the
    /// operation already had a connection under `spec`.
    pub fn connect(
        &mut self,
        control: ControlTag,
        coordinate: CoordinateTag,
        spec: ConnectionSpec,
    ) -> Option<CoordinateTag> {
        let replaced = self.disconnect(control, spec);
        self.targets.insert((control, spec), coordinate);
        self.by_control.insert((control, spec));
        self.by_coordinate.insert((coordinate, (control, spec)));
        replaced
    }

    /// The coordinate that `control` has under `spec`.
    #[inline]
    pub fn get(&self, control: ControlTag, spec: ConnectionSpec) -> Option<CoordinateTag> {
        self.targets.get(&(control, spec)).copied()
    }

    /// Removes one connection, and returns its coordinate if there was one.
    pub fn disconnect(
        &mut self,
        control: ControlTag,
        spec: ConnectionSpec,
    ) -> Option<CoordinateTag> {
        let coordinate = self.targets.remove(&(control, spec))?;
        self.by_control.remove(&(control, spec));
        self.by_coordinate.remove(&(coordinate, (control, spec)));
        Some(coordinate)
    }

    /// Removes every connection of `control`.
    pub fn purge(&mut self, control: ControlTag) {
        self.remove(self.connections_of(control).collect());
    }

    /// Removes every connection to `coordinate`.
    pub fn purge_to(&mut self, coordinate: CoordinateTag) {
        self.remove(self.connections_to(coordinate).collect());
    }

    /// Every connection.
    pub fn connections(&self) -> impl ExactSizeIterator<Item = Connection> {
        self.by_control.iter().map(|key| self.connection(key))
    }

    /// The connections of one operation.
    pub fn connections_of(&self, control: ControlTag) -> impl Iterator<Item = Connection> {
        let keys = self.by_control.range(first_key(control)..);
        keys.take_while(move |key| key.0 == control).map(|key| self.connection(key))
    }

    /// The connections to one coordinate.
    pub fn connections_to(&self, coordinate: CoordinateTag) -> impl Iterator<Item = Connection> {
        let entries = self.by_coordinate.range((coordinate, first_key(Tag::at(0)))..);
        entries.take_while(move |entry| entry.0 == coordinate).map(|(_, key)| self.connection(key))
    }

    /// The operations that have a connection, each once and in tag order.
    pub fn controls(&self) -> impl Iterator<Item = ControlTag> {
        let mut last = None;
        self.by_control.iter().map(|key| key.0).filter(move |&tag| last.replace(tag) != Some(tag))
    }

    fn connection(&self, key: &Key) -> Connection {
        Connection { control: key.0, coordinate: self.targets[key], spec: key.1 }
    }

    fn remove(&mut self, connections: Vec<Connection>) {
        for Connection { control, spec, .. } in connections {
            self.disconnect(control, spec);
        }
    }
}
