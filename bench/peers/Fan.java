import com.sun.management.OperatingSystemMXBean;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;

/**
 * The fan of three into one. It is told the kind of pool, and then again and again how many runs to do. It answers with
 * the microseconds of CPU for each.
 */
public final class Fan {
    private static final int IN_FLIGHT = 256;

    private final Executor pool;

    private Fan(String kind) {
        int cores = Runtime.getRuntime().availableProcessors();
        pool = kind.equals("fixed") ? Executors.newFixedThreadPool(cores) : Executors.newWorkStealingPool(cores);
    }

    private CompletableFuture<Long> step(long input) {
        return CompletableFuture.supplyAsync(() -> input + 1, pool).orTimeout(10, TimeUnit.SECONDS);
    }

    private CompletableFuture<Long> fan(long input) {
        CompletableFuture<Long> a = step(input);
        CompletableFuture<Long> b = step(input);
        CompletableFuture<Long> c = step(input);
        return a.thenCombine(b, Long::sum).thenCombine(c, Long::sum).thenCompose(this::step);
    }

    /** Begins each run when the last has ended. */
    private void work(long input, long runs, CompletableFuture<Void> done) {
        fan(input).whenComplete((value, error) -> {
            if (error != null || value != 3 * input + 4) {
                done.completeExceptionally(new AssertionError("a wrong answer: " + value, error));
            } else if (input + 1 == runs) {
                done.complete(null);
            } else {
                work(input + 1, runs, done);
            }
        });
    }

    private double measure(long runs) {
        OperatingSystemMXBean system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        long each = runs / IN_FLIGHT;
        long began = system.getProcessCpuTime();
        CompletableFuture<?>[] workers = new CompletableFuture<?>[IN_FLIGHT];
        for (int worker = 0; worker < IN_FLIGHT; worker++) {
            CompletableFuture<Void> done = new CompletableFuture<>();
            workers[worker] = done;
            pool.execute(() -> work(0, each, done));
        }
        CompletableFuture.allOf(workers).join();
        return (system.getProcessCpuTime() - began) / 1e3 / (each * IN_FLIGHT);
    }

    public static void main(String[] arguments) throws IOException {
        BufferedReader questions = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Fan fan = new Fan(questions.readLine());
        System.out.println();
        try {
            questions.lines().forEach(runs -> System.out.println(fan.measure(Long.parseLong(runs))));
        } catch (RuntimeException error) {
            error.printStackTrace();
        }
        System.exit(0);
    }
}
