import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.ArrayBlockingQueue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.locks.LockSupport;

/**
 * A page of three calls, of which one hangs. It is told whether that one has a pool of its own, the size of a pool and
 * of its queue, the requests a second, and for how many seconds. It answers with the pages a second in the second half
 * of that time, and the calls that are still running when every request has had its answer.
 */
public final class HungBackend {
    private final AtomicInteger running = new AtomicInteger();
    private final Executor pool;
    private final Executor couponPool;

    private HungBackend(boolean isApart, int threads, int queue) {
        pool = pool(threads, queue);
        couponPool = isApart ? pool(threads, queue) : pool;
    }

    private static Executor pool(int threads, int queue) {
        ThreadPoolExecutor pool = new ThreadPoolExecutor(threads, threads, 0, TimeUnit.SECONDS, new ArrayBlockingQueue<>(queue));
        pool.prestartAllCoreThreads();
        return pool;
    }

    private CompletableFuture<Integer> call(Executor executor, long millis) {
        try {
            return CompletableFuture.supplyAsync(() -> {
                running.incrementAndGet();
                try {
                    Thread.sleep(millis);
                    return 1;
                } catch (InterruptedException interrupted) {
                    throw new IllegalStateException(interrupted);
                } finally {
                    running.decrementAndGet();
                }
            }, executor);
        } catch (RejectedExecutionException rejected) {
            return CompletableFuture.failedFuture(rejected);
        }
    }

    private CompletableFuture<Integer> page() {
        CompletableFuture<Integer> profile = call(pool, 20).orTimeout(800, TimeUnit.MILLISECONDS);
        CompletableFuture<Integer> balance = call(pool, 20).orTimeout(500, TimeUnit.MILLISECONDS);
        CompletableFuture<Integer> coupons =
                call(couponPool, 3_600_000).completeOnTimeout(0, 300, TimeUnit.MILLISECONDS).exceptionally(error -> 0);
        return profile.thenCombine(balance, Integer::sum).thenCombine(coupons, Integer::sum);
    }

    private String measure(int rate, int seconds) {
        AtomicInteger served = new AtomicInteger();
        CompletableFuture<?>[] answers = new CompletableFuture<?>[rate * seconds];
        long began = System.nanoTime();
        for (int request = 0; request < answers.length; request++) {
            LockSupport.parkNanos(began + request * 1_000_000_000L / rate - System.nanoTime());
            boolean counts = request >= answers.length / 2;
            answers[request] = page().handle((page, error) -> counts && error == null && page == 2 ? served.incrementAndGet() : 0);
        }
        CompletableFuture.allOf(answers).join();
        return served.get() * 2.0 / seconds + " " + running.get();
    }

    public static void main(String[] arguments) throws IOException {
        String[] told = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8)).readLine().split(" ");
        HungBackend service = new HungBackend(Boolean.parseBoolean(told[0]), Integer.parseInt(told[1]), Integer.parseInt(told[2]));
        System.out.println(service.measure(Integer.parseInt(told[3]), Integer.parseInt(told[4])));
        System.exit(0);
    }
}
