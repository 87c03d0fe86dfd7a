import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONWriter;
import com.alibaba.otter.canal.connector.core.producer.MQMessageUtils;
import com.alibaba.otter.canal.instance.core.CanalInstance;
import com.alibaba.otter.canal.instance.manager.CanalInstanceWithManager;
import com.alibaba.otter.canal.instance.manager.model.Canal;
import com.alibaba.otter.canal.instance.manager.model.CanalParameter;
import com.alibaba.otter.canal.protocol.ClientIdentity;
import com.alibaba.otter.canal.server.embedded.CanalServerWithEmbedded;
import com.alibaba.otter.canal.server.netty.CanalServerWithNetty;
import java.net.InetSocketAddress;
import java.util.List;
import java.util.concurrent.Executors;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;

/**
 * Canal's server with two destinations on one binlog. It serves "example" on its port, and prints the flat
 * messages of "flat" as its RabbitMQ and Kafka producers would send them.
 * Arguments: its port, MySQL's port, the table filter, and the position to start from.
 */
public class CanalServer {
    public static void main(String[] arguments) {
        var server = CanalServerWithEmbedded.instance();
        server.setCanalInstanceGenerator(name -> destination(name, arguments));
        var port = CanalServerWithNetty.instance();
        port.setIp("127.0.0.1");
        port.setPort(Integer.parseInt(arguments[0]));
        port.start();
        server.start("example");
        server.start("flat");
        var producer = new ClientIdentity("flat", (short) 1001, "");
        server.subscribe(producer);
        System.out.println("> ready");

        var builders = (ThreadPoolExecutor) Executors.newFixedThreadPool(1);
        while (true) {
            var batch = server.get(producer, 1000, 200L, TimeUnit.MILLISECONDS);
            if (batch.getId() != -1) {
                var rows = MQMessageUtils.buildMessageData(batch, builders);
                for (var flat : MQMessageUtils.messageConverter(rows, batch.getId())) {
                    System.out.println("> " + JSON.toJSONString(flat, JSONWriter.Feature.WriteNulls));
                }
            }
        }
    }

    private static CanalInstance destination(String name, String[] arguments) {
        var settings = new CanalParameter();
        settings.setMetaMode(CanalParameter.MetaMode.MEMORY);
        settings.setIndexMode(CanalParameter.IndexMode.MEMORY);
        settings.setDbAddresses(List.of(new InetSocketAddress("127.0.0.1", Integer.parseInt(arguments[1]))));
        settings.setDbUsername("canal");
        settings.setDbPassword("canal");
        settings.setSlaveId((long) name.length());
        settings.setPositions(List.of(arguments[3]));
        settings.setDetectingEnable(false);
        var canal = new Canal();
        canal.setId((long) name.length());
        canal.setName(name);
        canal.setCanalParameter(settings);
        return new CanalInstanceWithManager(canal, arguments[2]);
    }
}
