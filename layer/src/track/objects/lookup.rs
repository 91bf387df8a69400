//! A dump's view of the objects. It looks up only what it is asked for, and waits for no lock for long.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ash::vk::ObjectType;
use dashmap::try_result::TryResult;

use super::death::Death;
use super::descriptors::set::Set;
use super::history::Bookmark;
use super::{Object, ObjectKind, Objects, has_memory};
use crate::vk::{Key, threads};

pub struct Lookup<'a> {
    objects: &'a Objects,
    /// By handle and id.
    destroyed: BTreeMap<(Key, u64), Arc<Object>>,
    bookmark: Bookmark,
    /// Zero once a wait was in vain: the thread that holds that lock has stopped.
    patience: Duration,
    pub forgotten_frees: u64,
}

impl<'a> Lookup<'a> {
    pub fn new(objects: &'a Objects, patience: Duration) -> Self {
        let sets = objects.descriptors.freed_sets(patience);
        let mut lookup = Self {
            objects,
            destroyed: BTreeMap::new(),
            bookmark: Bookmark::default(),
            patience,
            forgotten_frees: 0,
        };
        let sets = lookup.note_lock(sets).into_iter().flatten();
        let sets = sets.map(|it| set_as_object(it.set, it.death, patience));
        lookup
            .destroyed
            .extend(sets.map(|it| ((it.key, it.id), it)));
        lookup.catch_up();
        lookup
    }

    /// Whether objects may be missing, as a lock could not be had.
    pub fn was_locked_out(&self) -> bool {
        self.patience.is_zero()
    }

    /// The object that had this handle at that epoch.
    pub fn find(&mut self, key: Key, epoch: u64) -> Option<Arc<Object>> {
        if key.handle == 0 {
            return None;
        }
        self.live(key).filter(|it| it.id <= epoch).or_else(|| {
            self.catch_up();
            let mut holders = self.destroyed.range((key, 0)..=(key, epoch));
            holders.next_back().map(|(_, it)| Arc::clone(it))
        })
    }

    /// All that have had this handle, oldest first.
    pub fn holders(&mut self, key: Key) -> Vec<Arc<Object>> {
        let live = self.live(key);
        self.catch_up();
        let earlier = self.destroyed.range((key, 0)..=(key, u64::MAX));
        earlier.map(|(_, it)| Arc::clone(it)).chain(live).collect()
    }

    /// Visits the objects that take up addresses, freed or alive, while `visit` says to go on. Its
    /// time follows their number. One may come twice. `visit` must not use the table.
    pub fn resources(&mut self, mut visit: impl FnMut(&Arc<Object>) -> bool) {
        let mut visit = |it: &Arc<Object>| !has_memory(it.key.object_type) || visit(it);
        let mut goes_on = self.destroyed.values().all(&mut visit);
        for shard in self.objects.live.shards() {
            let Some(table) = self.wait_for(|| shard.try_read()).filter(|_| goes_on) else {
                continue;
            };
            // SAFETY: the shard is locked, so its table and each bucket stay as they are.
            goes_on = unsafe { table.iter().all(|bucket| visit(bucket.as_ref().1.get())) };
        }
        // One that went meanwhile was in neither place, and an older one at its address would be blamed.
        _ = goes_on && self.catch_up().iter().all(visit);
    }

    fn live(&mut self, key: Key) -> Option<Arc<Object>> {
        let objects = self.objects;
        if key.object_type == ObjectType::DESCRIPTOR_SET {
            let set = objects.descriptors.live_set(key.handle, self.patience);
            return Some(set_as_object(self.note_lock(set)??, None, self.patience));
        }
        self.wait_for(|| match objects.live.try_get(&key) {
            TryResult::Locked => None,
            found => Some(found.try_unwrap().map(|it| Arc::clone(&it))),
        })?
    }

    /// Other threads go on destroying objects. Gives those that are new.
    fn catch_up(&mut self) -> Vec<Arc<Object>> {
        let mut new = Vec::new();
        let history = self.objects.history.try_lock_for(self.patience);
        if let Some(history) = self.note_lock(history) {
            new.extend(history.since(&mut self.bookmark).cloned());
            self.destroyed
                .extend(new.iter().map(|it| ((it.key, it.id), Arc::clone(it))));
            self.forgotten_frees = history.forgotten_frees;
        }
        new
    }

    fn wait_for<T>(&mut self, attempt: impl Fn() -> Option<T>) -> Option<T> {
        let outcome = attempt().or_else(|| threads::retry(self.patience, attempt));
        self.note_lock(outcome)
    }

    fn note_lock<T>(&mut self, outcome: Option<T>) -> Option<T> {
        if outcome.is_none() {
            self.patience = Duration::ZERO;
        }
        outcome
    }
}

fn set_as_object(set: Arc<Set>, death: Option<Arc<Death>>, limit: Duration) -> Arc<Object> {
    let key = Key::new(ObjectType::DESCRIPTOR_SET, set.handle);
    let name = set.name(limit);
    Object::new(set.id, key, name, death, ObjectKind::DescriptorSet(set))
}
