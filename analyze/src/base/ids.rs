//! Positions in the analyzer's tables. Unlike the ids of a trace, they hold across segments and files.

use std::marker::PhantomData;
use std::num::NonZeroU32;
use std::ops::{Index, IndexMut};

pub trait Position: Copy {
    fn new(position: usize) -> Self;
    fn get(self) -> usize;
}

macro_rules! positions {
    ($($name:ident),*) => {$(
        /// Counted from 1 inside, so that an `Option` of it takes no more room.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(bincode::Encode, bincode::Decode)]
        pub struct $name(NonZeroU32);

        impl Position for $name {
            #[inline]
            fn new(position: usize) -> Self {
                Self(NonZeroU32::MIN.saturating_add(position as u32))
            }

            #[inline]
            fn get(self) -> usize {
                self.0.get() as usize - 1
            }
        }
    )*};
}

positions!(RecordingIx, ProcessIx, ThreadIx, OutsiderIx, TargetIx, ModuleIx, LocationIx, StackIx);
positions!(SocketIx, NameIx, PoolIx, SignatureIx, NodeIx, GroupIx, ServiceIx);

/// A list that only its own kind of position can index. It never shrinks, so positions stay valid.
#[derive(Debug)]
pub struct List<P, T>(Vec<T>, PhantomData<P>);

impl<P, T> Default for List<P, T> {
    fn default() -> Self {
        Self(Vec::new(), PhantomData)
    }
}

impl<P, T> FromIterator<T> for List<P, T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect(), PhantomData)
    }
}

impl<P: Position, T> List<P, T> {
    pub fn push(&mut self, item: T) -> P {
        self.0.push(item);
        P::new(self.0.len() - 1)
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn get(&self, at: P) -> Option<&T> {
        self.0.get(at.get())
    }

    pub fn values(&self) -> std::slice::Iter<'_, T> {
        self.0.iter()
    }

    pub fn values_mut(&mut self) -> std::slice::IterMut<'_, T> {
        self.0.iter_mut()
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (P, &T)> {
        self.0.iter().enumerate().map(|(position, item)| (P::new(position), item))
    }

    /// For a list that keeps something on the side for the items of another.
    #[inline]
    pub fn entry(&mut self, at: P) -> &mut T
    where
        T: Default,
    {
        if at.get() >= self.0.len() {
            self.0.resize_with(at.get() + 1, T::default);
        }
        &mut self.0[at.get()]
    }
}

impl<P: Position, T> Index<P> for List<P, T> {
    type Output = T;

    fn index(&self, at: P) -> &T {
        &self.0[at.get()]
    }
}

impl<P: Position, T> IndexMut<P> for List<P, T> {
    fn index_mut(&mut self, at: P) -> &mut T {
        &mut self.0[at.get()]
    }
}
