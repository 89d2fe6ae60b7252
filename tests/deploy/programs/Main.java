// Usage: Main EXPORT TOKEN... Writes the embeddings, the release of ORT and each thread's CPUs to the working folder.
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Map;

public class Main {
    public static void main(String[] arguments) throws Exception {
        long[] tokens = Arrays.stream(arguments).skip(1).mapToLong(Long::parseLong).toArray();
        long[] ones = Arrays.stream(tokens).map(token -> 1).toArray();
        var env = OrtEnvironment.getEnvironment();
        var feed = Map.of(
            "input_ids", OnnxTensor.createTensor(env, new long[][] {tokens}),
            "attention_mask", OnnxTensor.createTensor(env, new long[][] {ones}),
            "token_type_ids", OnnxTensor.createTensor(env, new long[1][tokens.length]));
        try (var session = TunedSession.create(env, Path.of(arguments[0]), 0); var outputs = session.run(feed)) {
            var embeddings = new StringBuilder();
            for (var values = ((OnnxTensor) outputs.get(0)).getFloatBuffer(); values.hasRemaining(); ) {
                embeddings.append(values.get()).append('\n');
            }
            Files.writeString(Path.of("embeddings.txt"), embeddings);
            Files.writeString(Path.of("release.txt"), env.getVersion());
            var threads = new StringBuilder();
            for (var thread : Path.of("/proc/self/task").toFile().listFiles()) {
                threads.append(Files.readString(thread.toPath().resolve("status")));
            }
            Files.writeString(Path.of("threads.txt"), threads);
        }
    }
}
