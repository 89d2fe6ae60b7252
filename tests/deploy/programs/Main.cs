// Usage: Main EXPORT TOKEN... Writes the embeddings, the release of ORT and each thread's CPUs to the working folder.
using Microsoft.ML.OnnxRuntime;

var tokens = args.Skip(1).Select(long.Parse).ToArray();
OrtValue Row(long[] values) => OrtValue.CreateTensorValueFromMemory(values, [1, values.Length]);
var feed = new Dictionary<string, OrtValue>
{
    ["input_ids"] = Row(tokens),
    ["attention_mask"] = Row(tokens.Select(_ => 1L).ToArray()),
    ["token_type_ids"] = Row(new long[tokens.Length]),
};
using var session = TunedSession.Create(args[0]);
using var outputs = session.Run(new RunOptions(), feed, session.OutputNames);
File.WriteAllText("embeddings.txt", string.Join("\n", outputs[0].GetTensorDataAsSpan<float>().ToArray()));
File.WriteAllText("release.txt", OrtEnv.Instance().GetVersionString());
var threads = Directory.GetDirectories("/proc/self/task").Select(thread => File.ReadAllText($"{thread}/status"));
File.WriteAllText("threads.txt", string.Concat(threads));
