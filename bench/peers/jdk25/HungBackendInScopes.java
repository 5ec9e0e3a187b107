import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.Semaphore;
import java.util.concurrent.StructuredTaskScope;
import java.util.concurrent.StructuredTaskScope.FailedException;
import java.util.concurrent.StructuredTaskScope.Joiner;
import java.util.concurrent.StructuredTaskScope.Subtask;
import java.util.concurrent.StructuredTaskScope.TimeoutException;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * The page of {@code HungBackend} on virtual threads, where a scope's timeout interrupts its call. Each line tells it
 * the size of the pool and of its queue, the requests a second, and for how many seconds. It answers with the pages a
 * second in the second half of that time, the calls that are still running when every request has had its answer, the
 * microseconds of CPU for a page, and the 99th percentile of a page's time in milliseconds.
 */
public final class HungBackendInScopes {
    private final AtomicInteger running = new AtomicInteger();
    private final Semaphore pool;
    private final int queue;

    private HungBackendInScopes(int places, int queue) {
        pool = new Semaphore(places, true);
        this.queue = queue;
    }

    private int backend(long millis) throws InterruptedException {
        if (pool.getQueueLength() >= queue) {
            throw new RejectedExecutionException("the queue is full");
        }
        pool.acquire();
        running.incrementAndGet();
        try {
            Thread.sleep(millis);
            return 1;
        } finally {
            running.decrementAndGet();
            pool.release();
        }
    }

    /** A timeout belongs to a whole scope, so each call has a scope of its own. */
    private int call(long millis, long timeout) throws InterruptedException {
        try (var scope = StructuredTaskScope.open(
                Joiner.<Integer>anySuccessfulResultOrThrow(), config -> config.withTimeout(Duration.ofMillis(timeout)))) {
            scope.fork(() -> backend(millis));
            return scope.join();
        }
    }

    private int coupons() throws InterruptedException {
        try {
            return call(3_600_000, 300);
        } catch (TimeoutException | FailedException failure) {
            return 0;
        }
    }

    private int page() throws InterruptedException {
        try (var scope = StructuredTaskScope.<Integer>open()) {
            Subtask<Integer> profile = scope.fork(() -> call(20, 800));
            Subtask<Integer> balance = scope.fork(() -> call(20, 500));
            Subtask<Integer> coupons = scope.fork(this::coupons);
            scope.join();
            return profile.get() + balance.get() + coupons.get();
        }
    }

    private static long cpuNanos() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    private String measure(int rate, int seconds) {
        AtomicInteger served = new AtomicInteger();
        long[] times = new long[rate * seconds];
        long cpuBefore = cpuNanos();
        long began = System.nanoTime();
        try (ExecutorService requests = Executors.newVirtualThreadPerTaskExecutor()) {
            for (int next = 0; next < times.length; next++) {
                LockSupport.parkNanos(began + next * 1_000_000_000L / rate - System.nanoTime());
                int request = next;
                long sent = System.nanoTime();
                requests.submit(() -> {
                    try {
                        return page() == 2 && request >= times.length / 2 ? served.incrementAndGet() : 0;
                    } finally {
                        times[request] = System.nanoTime() - sent;
                    }
                });
            }
        }
        double cpu = (cpuNanos() - cpuBefore) / 1e3 / times.length;
        Arrays.sort(times);
        return served.get() * 2.0 / seconds + " " + running.get() + " " + cpu + " " + times[times.length * 99 / 100] / 1e6;
    }

    public static void main(String[] arguments) throws IOException {
        BufferedReader questions = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = questions.readLine(); line != null; line = questions.readLine()) {
            int[] told = Arrays.stream(line.split(" ")).mapToInt(Integer::parseInt).toArray();
            System.out.println(new HungBackendInScopes(told[0], told[1]).measure(told[2], told[3]));
        }
    }
}
