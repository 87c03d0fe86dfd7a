import com.alibaba.otter.canal.client.CanalConnector;
import com.alibaba.otter.canal.client.CanalConnectors;
import com.alibaba.otter.canal.protocol.CanalEntry;
import com.google.protobuf.ByteString;
import com.google.protobuf.Descriptors.EnumValueDescriptor;
import com.google.protobuf.Message;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.StringJoiner;
import java.util.concurrent.TimeUnit;

/** Calls Canal's own client for each line that it reads, and answers in JSON. java_client.py runs it. */
public class CanalClient {
    private static CanalConnector connector;

    public static void main(String[] arguments) throws Exception {
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                System.out.println("> {\"result\": " + call(line.split("\t", -1)) + "}");
            } catch (RuntimeException error) {
                System.out.println("> {\"error\": " + json(error.toString()) + "}");
            }
        }
    }

    private static String call(String[] words) throws Exception {
        switch (words[0]) {
            case "connect" -> {
                var address = new InetSocketAddress("127.0.0.1", Integer.parseInt(words[1]));
                connector = CanalConnectors.newSingleConnector(address, words[2], words[3], words[4]);
                connector.connect();
            }
            case "subscribe" -> connector.subscribe(words[1]);
            case "ack" -> connector.ack(Long.parseLong(words[1]));
            case "rollback" -> connector.rollback();
            case "disconnect" -> connector.disconnect();
            case "get" -> {
                var batch = connector.getWithoutAck(Integer.parseInt(words[1]), 200L, TimeUnit.MILLISECONDS);
                return "{\"id\": " + batch.getId() + ", \"entries\": " + json(batch.getEntries()) + "}";
            }
            default -> throw new IllegalArgumentException(words[0]);
        }
        return "null";
    }

    /** A message has every field, as its getter gives it. */
    private static String json(Object value) throws Exception {
        if (value instanceof Message message) {
            var fields = new StringJoiner(", ", "{", "}");
            for (var field : message.getDescriptorForType().getFields()) {
                Object inner = message.getField(field);
                if (inner instanceof ByteString stored) {
                    inner = switch (((CanalEntry.Entry) message).getEntryType()) {
                        case TRANSACTIONBEGIN -> CanalEntry.TransactionBegin.parseFrom(stored);
                        case TRANSACTIONEND -> CanalEntry.TransactionEnd.parseFrom(stored);
                        default -> CanalEntry.RowChange.parseFrom(stored);
                    };
                }
                fields.add(json(field.getName()) + ": " + json(inner));
            }
            return fields.toString();
        }
        if (value instanceof List<?> list) {
            var items = new StringJoiner(", ", "[", "]");
            for (Object item : list) {
                items.add(json(item));
            }
            return items.toString();
        }
        if (value instanceof EnumValueDescriptor constant) {
            return json(constant.getName());
        }
        if (value instanceof String text) {
            var escaped = new StringBuilder();
            text.chars().forEach(unit -> escaped.append("\\u").append(java.util.HexFormat.of().toHexDigits((char) unit)));
            return "\"" + escaped + "\"";
        }
        return value.toString();
    }
}
