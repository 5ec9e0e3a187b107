import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BiConsumer;
import java.util.function.Function;
import java.util.stream.Collectors;

/**
 * Records what the JDK's CompletableFuture does with seeded expression trees. See FORMAT.md.
 *
 * <pre>java [-Dtick.ms=50] RecordChains.java SEED COUNT [--random-only] > chains.jsonl</pre>
 *
 * Trees run against the wall clock, because orTimeout cannot be given another one. A run that the
 * machine pushed off the grid is repeated; on a busy machine raise tick.ms, which changes no record.
 */
public class RecordChains {
    static final long TICK = TimeUnit.MILLISECONDS.toNanos(Long.getLong("tick.ms", 50));
    static final int MODULUS = 10007;
    static final int RUNS_PER_CASE = 3;
    static final int ATTEMPTS_PER_RUN = 40;
    static final int CASES_AT_ONCE = 64;
    static final ExecutorService SUPPLIERS = Executors.newCachedThreadPool(RecordChains::daemon);

    public static void main(String[] args) throws Exception {
        boolean randomOnly = args.length == 3 && args[2].equals("--random-only");
        if (args.length != 2 && !randomOnly) {
            System.err.println("usage: java RecordChains.java SEED COUNT [--random-only]");
            System.exit(2);
        }
        long seed = Long.parseLong(args[0]);
        int count = Integer.parseInt(args[1]);

        Random random = new Random(seed);
        Deque<Case> named = new ArrayDeque<>(randomOnly ? List.of() : namedCases());
        ExecutorService runners = Executors.newFixedThreadPool(CASES_AT_ONCE, RecordChains::daemon);
        Map<Verdict, Integer> tally = new EnumMap<>(Verdict.class);
        Deque<Future<Result>> inFlight = new ArrayDeque<>();
        int generated = 0;
        while (tally.getOrDefault(Verdict.KEPT, 0) < count) {
            while (inFlight.size() < 2 * CASES_AT_ONCE) {
                Case next = named.isEmpty()
                        ? new Case("s" + seed + "-" + generated++, false, new Generator(random).tree())
                        : named.poll();
                inFlight.add(runners.submit(() -> record(next)));
            }
            Result result = inFlight.poll().get();
            tally.merge(result.verdict, 1, Integer::sum);
            if (result.verdict == Verdict.KEPT) System.out.println(result.line);
        }
        System.err.println("JDK " + Runtime.version() + ": " + tally);
    }

    record Case(String id, boolean named, Node tree) {}

    enum Verdict { KEPT, TIED, UNSTABLE }

    record Result(Verdict verdict, String line) {}

    static Result record(Case c) {
        Set<Result> results = new HashSet<>();
        for (int i = 0; i < RUNS_PER_CASE; i++) {
            Run run = undisturbedRun(c);
            results.add(run.hasTie() ? new Result(Verdict.TIED, null) : new Result(Verdict.KEPT, run.line(c)));
        }
        Result result = results.size() == 1 ? results.iterator().next() : new Result(Verdict.UNSTABLE, null);
        if (result.verdict == Verdict.UNSTABLE) System.err.println("dropped " + c.id + ": " + results);
        if (c.named && result.verdict != Verdict.KEPT) {
            throw new IllegalStateException(c.id + " is " + result.verdict);
        }
        return result;
    }

    static Run undisturbedRun(Case c) {
        for (int i = 0; i < ATTEMPTS_PER_RUN; i++) {
            Run run = new Run();
            if (run.execute(c.tree)) return run;
        }
        throw new IllegalStateException(c.id + " never stayed on the grid; raise -Dtick.ms");
    }

    // ---------------------------------------------------------------- trees

    /** Spelled as in the JDK and in the records. */
    enum Op {
        supplyAsync, completedFuture, failedFuture, never,
        thenApply, thenAccept, thenCompose, exceptionally, exceptionallyCompose, handle, whenComplete,
        thenCombine, allOf, anyOf, orTimeout, completeOnTimeout;

        boolean isTimeout() { return this == orTimeout || this == completeOnTimeout; }
        boolean composes() { return this == thenCompose || this == exceptionallyCompose; }
        boolean seesErrors() {
            return this == exceptionally || this == exceptionallyCompose || this == handle || this == whenComplete;
        }
    }

    enum Act { RETURN, THROW, RETHROW }

    /** {@code number} is the record's "value" or "add"; an operator ignores the fields it has no use for. */
    record Node(Op op, int id, Act act, int number, int ticks, List<Node> inputs, Node inner) {
        String label() { return "e" + id; }

        boolean mayHang() {
            if (op.isTimeout()) return false;
            if (op == Op.anyOf) return inputs.stream().allMatch(Node::mayHang);
            return op == Op.never || inputs.stream().anyMatch(Node::mayHang) || inner != null && inner.mayHang();
        }

        Map<String, Object> fields() {
            Map<String, Object> out = object("op", op.name());
            switch (op) {
                case never, anyOf -> {}
                case completedFuture -> out.put("value", number);
                case failedFuture -> out.put("error", label());
                case orTimeout -> out.put("ticks", ticks);
                case completeOnTimeout -> out.putAll(object("ticks", ticks, "value", number));
                case supplyAsync -> {
                    out.putAll(object("id", id, "ticks", ticks));
                    out.putAll(act == Act.THROW ? object("error", label()) : object("value", number));
                }
                default -> {
                    out.putAll(object("id", id, "do", act.name().toLowerCase(Locale.ROOT)));
                    boolean returnsNumber = op == Op.handle && act == Act.RETHROW
                            || act == Act.RETURN && op != Op.thenAccept && op != Op.whenComplete && !op.composes();
                    if (returnsNumber) out.put("add", number);
                    if (act == Act.THROW) out.put("error", label());
                }
            }
            if (inputs.size() == 1) out.put("src", inputs.get(0).fields());
            if (inputs.size() > 1) out.put("of", inputs.stream().map(Node::fields).toList());
            if (inner != null) out.put("inner", inner.fields());
            return out;
        }
    }

    /** Builds the nodes of one tree and hands out their ids. */
    static class Builder {
        private int lastId;

        private Node node(Op op, Act act, int number, int ticks, Node inner, Node... inputs) {
            return new Node(op, ++lastId, act, number, ticks, List.of(inputs), inner);
        }

        Node supply(int ticks, int value) { return node(Op.supplyAsync, Act.RETURN, value, ticks, null); }
        Node supplyError(int ticks) { return node(Op.supplyAsync, Act.THROW, 0, ticks, null); }
        Node completed(int value) { return node(Op.completedFuture, null, value, 0, null); }
        Node failed() { return node(Op.failedFuture, null, 0, 0, null); }
        Node never() { return node(Op.never, null, 0, 0, null); }
        Node anyOf(Node... of) { return node(Op.anyOf, null, 0, 0, null, of); }
        Node orTimeout(Node src, int ticks) { return node(Op.orTimeout, null, 0, ticks, null, src); }
        Node orValue(Node src, int ticks, int value) { return node(Op.completeOnTimeout, null, value, ticks, null, src); }
        Node compose(Op op, Node src, Node inner) { return node(op, Act.RETURN, 0, 0, inner, src); }
        Node stage(Op op, Act act, int add, Node... inputs) { return node(op, act, add, 0, null, inputs); }
        Node returning(Op op, Node... inputs) { return stage(op, Act.RETURN, 1, inputs); }
        Node throwing(Op op, Node... inputs) { return stage(op, Act.THROW, 0, inputs); }
    }

    static final class Generator extends Builder {
        static final List<Op> OPERATORS = List.of(
                Op.thenApply, Op.thenApply, Op.thenAccept, Op.thenCompose, Op.thenCompose, Op.exceptionally,
                Op.exceptionallyCompose, Op.handle, Op.whenComplete, Op.whenComplete, Op.thenCombine,
                Op.allOf, Op.anyOf, Op.orTimeout, Op.completeOnTimeout);
        static final int LONGEST_DELAY = 16;

        private final Random random;
        private final List<Integer> unusedDelays = new ArrayList<>();

        Generator(Random random) { this.random = random; }

        /** A tree that is sure to complete. */
        Node tree() {
            Node tree = subtree(3 + random.nextInt(16));
            if (!tree.mayHang()) return tree;
            return random.nextBoolean() ? orTimeout(tree, delay()) : orValue(tree, delay(), number());
        }

        private Node subtree(int size) {
            if (size == 1) return source();
            Op op = OPERATORS.get(random.nextInt(OPERATORS.size()));
            int rest = size - 1;
            Act act = act(op);
            boolean forks = op == Op.thenCombine || op == Op.allOf || op == Op.anyOf
                    || op.composes() && act == Act.RETURN;
            if (forks && rest < 2) return subtree(size);
            if (forks && op.composes()) {
                Node[] parts = subtrees(rest, 2);
                return compose(op, parts[0], parts[1]);
            }
            return switch (op) {
                case orTimeout -> orTimeout(subtree(rest), delay());
                case completeOnTimeout -> orValue(subtree(rest), delay(), number());
                case anyOf -> anyOf(subtrees(rest, width(rest)));
                case allOf -> stage(op, act, number(), subtrees(rest, width(rest)));
                case thenCombine -> stage(op, act, number(), subtrees(rest, 2));
                default -> stage(op, act, number(), subtree(rest));
            };
        }

        private Node[] subtrees(int size, int count) {
            int[] sizes = new int[count];
            Arrays.fill(sizes, 1);
            for (int i = count; i < size; i++) sizes[random.nextInt(count)]++;
            return Arrays.stream(sizes).mapToObj(this::subtree).toArray(Node[]::new);
        }

        private Node source() {
            int roll = random.nextInt(100);
            if (roll < 54) return supply(delay(), number());
            if (roll < 74) return supplyError(delay());
            if (roll < 87) return completed(number());
            return roll < 94 ? failed() : never();
        }

        private Act act(Op op) {
            int roll = random.nextInt(100);
            if (!op.seesErrors()) return roll < 86 ? Act.RETURN : Act.THROW;
            return roll < 62 ? Act.RETURN : roll < 81 ? Act.THROW : Act.RETHROW;
        }

        /** Drawn without replacement, so that few trees are lost to ties. */
        private int delay() {
            if (unusedDelays.isEmpty()) {
                for (int ticks = 1; ticks <= LONGEST_DELAY; ticks++) unusedDelays.add(ticks);
            }
            return unusedDelays.remove(random.nextInt(unusedDelays.size()));
        }

        private int width(int size) { return Math.min(size, 2 + random.nextInt(3)); }
        private int number() { return 1 + random.nextInt(99); }
    }

    // ---------------------------------------------------------------- named cases (a tick is 50 ms)

    static List<Case> namedCases() {
        List<Case> cases = new ArrayList<>();
        BiConsumer<String, Function<Builder, Node>> add =
                (id, build) -> cases.add(new Case(id, true, build.apply(new Builder())));

        // The order workflow: check stock (300 ms), lock it (400), create the order (500), notify (200).
        add.accept("order-then-apply", b -> applySteps(b, b.supply(6, 1), 3));
        add.accept("order-then-compose", b -> {
            Node locked = b.compose(Op.thenCompose, b.supply(6, 1), b.supply(8, 2));
            Node created = b.compose(Op.thenCompose, locked, b.supply(10, 3));
            return b.compose(Op.thenCompose, created, b.supply(4, 4));
        });
        add.accept("short-circuit", b -> applySteps(b, lockFails(b), 2));
        add.accept("exceptionally-after-failure", b -> applySteps(b, b.returning(Op.exceptionally, lockFails(b)), 2));
        add.accept("exceptionally-before-failure", b -> {
            Node guarded = b.returning(Op.exceptionally, applySteps(b, b.supply(6, 1), 1));
            return applySteps(b, b.throwing(Op.thenApply, guarded), 1);
        });
        add.accept("handle-then-next-step-throws",
                b -> applySteps(b, b.throwing(Op.thenApply, b.returning(Op.handle, lockFails(b))), 1));
        add.accept("handle-rethrows", b -> applySteps(b, b.stage(Op.handle, Act.RETHROW, 1, lockFails(b)), 2));
        add.accept("handle-replaces-error", b -> applySteps(b, b.throwing(Op.handle, lockFails(b)), 2));
        add.accept("when-complete-passes-error-on", b -> applySteps(b, b.returning(Op.whenComplete, lockFails(b)), 1));
        add.accept("when-complete-throws-on-error", b -> b.throwing(Op.whenComplete, lockFails(b)));
        add.accept("when-complete-throws-on-value", b -> b.throwing(Op.whenComplete, b.supply(6, 1)));
        add.accept("retry-once-succeeds", b -> retryOnce(b, b.supply(8, 2), b.supply(10, 3)));
        add.accept("retry-once-fails-again", b -> retryOnce(b, b.supplyError(8), b.supply(10, 3)));
        add.accept("retry-once-then-create-fails", b -> retryOnce(b, b.supply(8, 2), b.supplyError(10)));
        add.accept("timeout-then-fallback", b -> b.returning(Op.exceptionally, b.orTimeout(b.supply(12, 1), 6)));

        // The user's home page: profile (200 ms), balance (350), coupons (600).
        add.accept("user-home", b -> userHome(b, b.supply(4, 1), b.supply(7, 2)));
        add.accept("user-home-profile-fails", b -> userHome(b, b.supplyError(4), b.supply(7, 2)));
        add.accept("user-home-balance-times-out", b -> userHome(b, b.supply(4, 1), b.supply(13, 2)));

        // Corners of the JDK that a port is likely to get wrong.
        add.accept("combine-leftmost-error-wins", b -> b.returning(Op.thenCombine, b.supplyError(5), b.supplyError(2)));
        add.accept("all-of-leftmost-error-wins",
                b -> b.returning(Op.allOf, b.supply(7, 1), b.supplyError(5), b.supplyError(2)));
        add.accept("all-of-error-hidden-by-never", b -> b.orTimeout(b.returning(Op.allOf, b.failed(), b.never()), 3));
        add.accept("any-of-failure-wins", b -> b.anyOf(applySteps(b, b.supply(5, 1), 1), b.supplyError(2)));
        add.accept("any-of-leftmost-ready-wins", b -> b.anyOf(b.never(), b.completed(1), b.failed()));
        add.accept("timeout-skips-its-own-stage", b -> b.orTimeout(applySteps(b, b.supply(5, 1), 2), 2));
        return cases;
    }

    static Node applySteps(Builder b, Node src, int steps) {
        return steps == 0 ? src : applySteps(b, b.returning(Op.thenApply, src), steps - 1);
    }

    static Node lockFails(Builder b) { return b.throwing(Op.thenApply, b.supply(6, 1)); }

    static Node retryOnce(Builder b, Node secondLock, Node create) {
        Node lock = b.compose(Op.exceptionallyCompose, b.supplyError(8), secondLock);
        Node locked = b.compose(Op.thenCompose, b.supply(6, 1), lock);
        return applySteps(b, b.compose(Op.thenCompose, locked, b.throwing(Op.exceptionally, create)), 1);
    }

    static Node userHome(Builder b, Node profile, Node balance) {
        return b.returning(Op.allOf,
                b.returning(Op.whenComplete, b.orTimeout(profile, 16)),
                b.returning(Op.whenComplete, b.orTimeout(balance, 10)),
                b.returning(Op.whenComplete, b.returning(Op.exceptionally, b.orValue(b.supply(12, 5), 6, 0))));
    }

    // ---------------------------------------------------------------- running a tree

    static final class Labelled extends RuntimeException {
        private static final long serialVersionUID = 1;

        final int id;

        Labelled(Node thrower) {
            super(thrower.label(), null, true, false);
            id = thrower.id;
        }
    }

    /** What a callback was given, or what a future completed with. */
    record Given(Map<String, Object> fields, int number, Throwable error) {
        /** A null value with no error is the Void of thenAccept. */
        static Given of(Integer value, Throwable error) {
            if (error == null) {
                int number = value == null ? 0 : value;
                return new Given(object("ok", number), number, null);
            }
            Throwable root = error;
            while (root instanceof CompletionException) root = root.getCause();
            if (root instanceof TimeoutException) return new Given(object("timeout", true), 999, error);
            if (root instanceof Labelled e) return new Given(object("error", e.getMessage()), 1000 + e.id, error);
            throw new AssertionError("unexpected failure", error);
        }

        static Given all(List<Integer> results) {
            List<Integer> values = results.stream().map(v -> of(v, null).number).toList();
            int number = 0;
            for (int value : values) number = (31 * number + value) % MODULUS;
            return new Given(object("values", values), number, null);
        }
    }

    /** One started node, and the tick at which its future completed. */
    static final class Span {
        final Node node;
        final Span parent;
        final List<Span> inputs = new ArrayList<>();
        CompletableFuture<Integer> future;
        volatile int end = Integer.MAX_VALUE;

        Span(Node node, Span parent) {
            this.node = node;
            this.parent = parent;
        }

        Span winner() { return inputs.stream().filter(input -> input.end == end).findFirst().orElse(null); }
    }

    record Timer(Span span, int due) {}

    record Call(Span span, int tick, Given given) {
        boolean abandoned() {
            for (Span above = span.parent; above != null; above = above.parent) {
                if ((above.node.op.isTimeout() || above.node.op == Op.anyOf) && above.end < tick) return true;
            }
            return false;
        }

        /** Whether this ran in a loser of anyOf on the very tick at which the race was decided. */
        boolean tiesWithWinner() {
            for (Span below = span; below.parent != null; below = below.parent) {
                Span race = below.parent;
                if (race.node.op == Op.anyOf && race.end == tick && race.winner() != below) return true;
            }
            return false;
        }
    }

    static final class Run {
        private final long origin = System.nanoTime();
        private final List<Timer> timers = new CopyOnWriteArrayList<>();
        private final List<Call> calls = new CopyOnWriteArrayList<>();
        private volatile boolean offGrid;
        private Span root;

        /** Runs the tree until nothing more can happen. False if the machine was too slow to trust the run. */
        boolean execute(Node tree) {
            root = start(tree, null, 0);
            for (int waitedFor = -1; waitedFor < lastDue(); ) {
                waitedFor = lastDue();
                sleepUntil(waitedFor + 1);
            }
            return !offGrid && root.end <= lastDue() && timers.stream().allMatch(this::wasPunctual);
        }

        boolean hasTie() {
            return timers.stream().map(Timer::due).distinct().count() < timers.size()
                    || calls.stream().anyMatch(Call::tiesWithWinner);
        }

        String line(Case c) {
            SortedSet<Integer> ran = new TreeSet<>(), late = new TreeSet<>();
            SortedMap<Integer, Object> saw = new TreeMap<>();
            for (Call call : calls) {
                int id = call.span.node.id;
                (call.abandoned() ? late : ran).add(id);
                if (!call.abandoned() && call.given != null) saw.put(id, call.given.fields);
            }
            return json(object("id", c.id, "tree", c.tree.fields(),
                    "outcome", root.future.handle(Given::of).join().fields, "elapsed_ticks", root.end,
                    "ran", ran, "saw", saw, "ran_after_abandoned", late));
        }

        private Span start(Node node, Span parent, int base) {
            Span span = new Span(node, parent);
            for (Node input : node.inputs) span.inputs.add(start(input, span, base));
            span.future = wire(span, base);
            span.future.whenComplete((value, error) -> span.end = now()); // a side branch: only observes
            return span;
        }

        private CompletableFuture<Integer> wire(Span span, int base) {
            Node node = span.node;
            List<CompletableFuture<Integer>> of = span.inputs.stream().map(input -> input.future).toList();
            CompletableFuture<?>[] array = of.toArray(CompletableFuture<?>[]::new);
            CompletableFuture<Integer> src = of.isEmpty() ? null : of.get(0);
            int value = (base + node.number) % MODULUS;
            return switch (node.op) {
                case supplyAsync -> supply(span, value);
                case completedFuture -> CompletableFuture.completedFuture(value);
                case failedFuture -> CompletableFuture.failedFuture(new Labelled(node));
                case never -> new CompletableFuture<>();
                case thenApply -> src.thenApply(v -> call(span, Given.of(v, null)));
                case thenAccept -> cast(src.thenAccept(v -> call(span, Given.of(v, null))));
                case thenCompose -> src.thenCompose(v -> compose(span, Given.of(v, null)));
                case exceptionally -> src.exceptionally(e -> call(span, Given.of(null, e)));
                case exceptionallyCompose -> src.exceptionallyCompose(e -> compose(span, Given.of(null, e)));
                case handle -> src.handle((v, e) -> call(span, Given.of(v, e)));
                case whenComplete -> src.whenComplete((v, e) -> call(span, Given.of(v, e)));
                case thenCombine -> src.thenCombine(of.get(1), (l, r) -> call(span, Given.all(Arrays.asList(l, r))));
                case allOf -> CompletableFuture.allOf(array)
                        .thenApply(done -> call(span, Given.all(of.stream().map(CompletableFuture::join).toList())));
                case anyOf -> cast(CompletableFuture.anyOf(array));
                case orTimeout -> src.orTimeout(nanosUntil(arm(span)), TimeUnit.NANOSECONDS);
                case completeOnTimeout -> src.completeOnTimeout(node.number, nanosUntil(arm(span)), TimeUnit.NANOSECONDS);
            };
        }

        private CompletableFuture<Integer> supply(Span span, int value) {
            int due = arm(span);
            return CompletableFuture.supplyAsync(() -> {
                sleepUntil(due);
                calls.add(new Call(span, now(), null));
                if (span.node.act == Act.THROW) throw new Labelled(span.node);
                return value;
            }, SUPPLIERS);
        }

        private Integer call(Span span, Given given) {
            calls.add(new Call(span, now(), given));
            if (span.node.act == Act.THROW) throw new Labelled(span.node);
            if (span.node.act == Act.RETHROW && given.error != null) {
                throw given.error instanceof RuntimeException e ? e : new CompletionException(given.error);
            }
            return (3 * given.number + span.node.number) % MODULUS;
        }

        private CompletableFuture<Integer> compose(Span span, Given given) {
            call(span, given);
            return start(span.node.inner, span, given.number).future;
        }

        /** Retypes a Void or Object future in place: an extra stage would change what orTimeout completes. */
        @SuppressWarnings("unchecked")
        private static CompletableFuture<Integer> cast(CompletableFuture<?> future) {
            return (CompletableFuture<Integer>) future;
        }

        private int arm(Span span) {
            Timer timer = new Timer(span, now() + span.node.ticks);
            timers.add(timer);
            return timer.due;
        }

        private boolean wasPunctual(Timer timer) {
            return timer.span.end <= timer.due && (timer.span.node.op.isTimeout()
                    || calls.stream().anyMatch(call -> call.span == timer.span && call.tick == timer.due));
        }

        private int lastDue() { return timers.stream().mapToInt(Timer::due).max().orElse(0); }

        private int now() {
            long elapsed = System.nanoTime() - origin;
            int tick = (int) (elapsed / TICK);
            boolean somethingWasDue = tick == 0 || timers.stream().anyMatch(timer -> timer.due == tick);
            if (!somethingWasDue || elapsed % TICK > TICK / 2) offGrid = true;
            return tick;
        }

        /** Delays aim at a point of the grid, so that lateness does not add up along a chain. */
        private long nanosUntil(int tick) { return origin + tick * TICK - System.nanoTime(); }

        private void sleepUntil(int tick) {
            while (nanosUntil(tick) > 0) LockSupport.parkNanos(nanosUntil(tick));
        }
    }

    // ---------------------------------------------------------------- plumbing

    static Thread daemon(Runnable work) {
        Thread thread = new Thread(work);
        thread.setDaemon(true);
        return thread;
    }

    static Map<String, Object> object(Object... keysAndValues) {
        Map<String, Object> out = new LinkedHashMap<>();
        for (int i = 0; i < keysAndValues.length; i += 2) out.put((String) keysAndValues[i], keysAndValues[i + 1]);
        return out;
    }

    /** No string in a record needs escaping. */
    static String json(Object value) {
        if (value instanceof Map<?, ?> map) {
            return map.entrySet().stream().map(e -> "\"" + e.getKey() + "\":" + json(e.getValue()))
                    .collect(Collectors.joining(",", "{", "}"));
        }
        if (value instanceof Collection<?> items) {
            return items.stream().map(RecordChains::json).collect(Collectors.joining(",", "[", "]"));
        }
        return value instanceof String ? "\"" + value + "\"" : value.toString();
    }
}
