//! Joins, which wait for every one of several tasks.

use std::future::poll_fn;
use std::sync::Arc;

use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;

use self::sealed::{Group, Member};
use super::Task;
use super::failure::Failure;
use super::scope::Scope;
use crate::error::TaskError;
use crate::value::Data;

mod sealed {
    use super::{BoxFuture, Failure, Scope};

    /// A task without its value's type.
    pub struct Member {
        pub(super) scope: Scope,
        pub(super) ending: BoxFuture<'static, Result<(), Failure>>,
    }

    pub trait Group<Values, Results> {
        fn members(&self) -> Vec<Member>;

        /// Call this only once every task has ended.
        fn results(&self) -> Results;

        /// Call this only once every task has succeeded.
        fn values(&self) -> Values;
    }
}

/// Tasks that can be joined: a `Vec` or an array of them, or a tuple of two to twelve.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a tuple, an array or a `Vec` of tasks")]
pub trait Tasks: Group<Self::Values, Self::Results> + Send + 'static {
    /// The tasks' values, in the same shape.
    type Values: Data;
    /// A `Result` for each task, in the same shape.
    type Results: Data;
}

/// Joins. A join inherits its context from the first of its tasks.
impl<T: Data> Task<T> {
    /// Waits for every task, even after one has failed, and gives their values or the leftmost error. Other
    /// errors are logged.
    ///
    /// ```
    /// # use stepweave::Task;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), stepweave::TaskError> {
    /// let (name, age) = Task::all((Task::completed("Ada"), Task::spawn(async { Ok(36) }))).await?;
    /// let squares = Task::all((1..=3).map(|n| Task::completed(n * n)).collect::<Vec<_>>()).await?;
    /// assert_eq!((name, age, squares), ("Ada", 36, vec![1, 4, 9]));
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias = "allOf")]
    pub fn all<G: Tasks<Values = T>>(tasks: G) -> Self {
        let (scope, members) = members_of(&tasks);
        Self::inline(scope, async move {
            match errors_of(members).await.into_iter().next() {
                Some(leftmost) => Err(leftmost),
                None => Ok(tasks.values()),
            }
        })
    }

    /// Like [`all`](Self::all), but fails as soon as one task does. The rest are then cancelled, unless they have
    /// other readers. Other errors are logged.
    #[doc(alias("allOf", "try_join"))]
    pub fn all_fail_fast<G: Tasks<Values = T>>(tasks: G) -> Self {
        let (scope, members) = members_of(&tasks);
        Self::inline(scope, async move {
            let mut endings: FuturesUnordered<_> = members.into_iter().map(|member| member.ending).collect();
            while let Some(ending) = endings.next().await {
                ending?;
            }
            Ok(tasks.values())
        })
    }

    /// Waits for every task, and gives the result of each.
    #[doc(alias = "allSettled")]
    pub fn all_settled<G: Tasks<Results = T>>(tasks: G) -> Self {
        let (scope, members) = members_of(&tasks);
        Self::inline_with(scope, |cell| {
            let cell = Arc::clone(cell);
            async move {
                cell.set_contained(errors_of(members).await);
                Ok(tasks.results())
            }
        })
    }

    fn member(&self) -> Member {
        let mut reader = self.clone();
        let ending = poll_fn(move |cx| {
            let Self { cell, key, .. } = &mut reader;
            cell.poll(key, cx.waker()).map(|result| result.as_ref().map(drop).map_err(Clone::clone))
        });
        Member { scope: self.cell.scope.clone(), ending: Box::pin(ending) }
    }

    fn settled(&self) -> Result<T, TaskError> {
        let result = self.cell.take().expect("a join reads its tasks once all have ended");
        result.map_err(|failure| failure.error().clone())
    }

    fn value(&self) -> T {
        self.settled().expect("a join reads its values once all its tasks have succeeded")
    }
}

fn members_of(tasks: &impl Tasks) -> (Scope, Vec<Member>) {
    let members = tasks.members();
    (members.first().map_or_else(Scope::new, |first| first.scope.join()), members)
}

async fn errors_of(members: Vec<Member>) -> Vec<Failure> {
    let mut errors = Vec::new();
    for member in members {
        if let Err(failure) = member.ending.await {
            errors.push(failure);
        }
    }
    errors
}

impl<T: Data> Tasks for Vec<Task<T>> {
    type Values = Vec<T>;
    type Results = Vec<Result<T, TaskError>>;
}

impl<T: Data> Group<Vec<T>, Vec<Result<T, TaskError>>> for Vec<Task<T>> {
    fn members(&self) -> Vec<Member> {
        self.iter().map(Task::member).collect()
    }

    fn results(&self) -> Vec<Result<T, TaskError>> {
        self.iter().map(Task::settled).collect()
    }

    fn values(&self) -> Vec<T> {
        self.iter().map(Task::value).collect()
    }
}

impl<T: Data, const N: usize> Tasks for [Task<T>; N] {
    type Values = [T; N];
    type Results = [Result<T, TaskError>; N];
}

impl<T: Data, const N: usize> Group<[T; N], [Result<T, TaskError>; N]> for [Task<T>; N] {
    fn members(&self) -> Vec<Member> {
        self.iter().map(Task::member).collect()
    }

    fn results(&self) -> [Result<T, TaskError>; N] {
        self.each_ref().map(Task::settled)
    }

    fn values(&self) -> [T; N] {
        self.each_ref().map(Task::value)
    }
}

macro_rules! tuple_tasks {
    ($($part:ident $index:tt)*) => {
        impl<$($part: Data),*> Tasks for ($(Task<$part>,)*) {
            type Values = ($($part,)*);
            type Results = ($(Result<$part, TaskError>,)*);
        }

        impl<$($part: Data),*> Group<($($part,)*), ($(Result<$part, TaskError>,)*)> for ($(Task<$part>,)*) {
            fn members(&self) -> Vec<Member> {
                vec![$(self.$index.member()),*]
            }

            fn results(&self) -> ($(Result<$part, TaskError>,)*) {
                ($(self.$index.settled(),)*)
            }

            fn values(&self) -> ($($part,)*) {
                ($(self.$index.value(),)*)
            }
        }
    };
}

tuple_tasks!(A 0 B 1);
tuple_tasks!(A 0 B 1 C 2);
tuple_tasks!(A 0 B 1 C 2 D 3);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10);
tuple_tasks!(A 0 B 1 C 2 D 3 E 4 F 5 G 6 H 7 I 8 J 9 K 10 L 11);
