import java.net.URI;
import java.util.List;
import org.springframework.amqp.core.BindingBuilder;
import org.springframework.amqp.core.Declarables;
import org.springframework.amqp.core.FanoutExchange;
import org.springframework.amqp.core.Queue;
import org.springframework.amqp.rabbit.annotation.EnableRabbit;
import org.springframework.amqp.rabbit.annotation.RabbitListener;
import org.springframework.amqp.rabbit.config.SimpleRabbitListenerContainerFactory;
import org.springframework.amqp.rabbit.connection.CachingConnectionFactory;
import org.springframework.amqp.rabbit.connection.ConnectionFactory;
import org.springframework.amqp.rabbit.core.RabbitAdmin;
import org.springframework.amqp.rabbit.listener.RabbitListenerEndpointRegistry;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;

/** The shop's Spring consumers, with Spring's defaults. Arguments: the broker's URL, and the queues to read. */
@Configuration(proxyBeanMethods = false)
@EnableRabbit
public class Listeners {
    public static void main(String[] arguments) {
        var context = new AnnotationConfigApplicationContext();
        context.registerBean(ConnectionFactory.class, () -> new CachingConnectionFactory(URI.create(arguments[0])));
        context.register(Listeners.class);
        context.refresh();
        // Throws if a queue or an exchange exists in another form.
        context.getBean(RabbitAdmin.class).initialize();
        for (String queue : List.of(arguments).subList(1, arguments.length)) {
            context.getBean(RabbitListenerEndpointRegistry.class).getListenerContainer(queue).start();
        }
        System.out.println("> ready");
    }

    @Bean
    RabbitAdmin admin(ConnectionFactory connections) {
        return new RabbitAdmin(connections);
    }

    @Bean
    SimpleRabbitListenerContainerFactory rabbitListenerContainerFactory(ConnectionFactory connections) {
        var factory = new SimpleRabbitListenerContainerFactory();
        factory.setConnectionFactory(connections);
        factory.setAutoStartup(false);
        return factory;
    }

    @Bean
    Declarables topology() {
        FanoutExchange up = new FanoutExchange("goods_up_exchange"), down = new FanoutExchange("goods_down_exchange");
        Queue add = new Queue("search_add_queue"), delete = new Queue("search_del_queue");
        Queue page = new Queue("page_create_queue");
        return new Declarables(
                new Queue("ad_update_queue"), up, down, add, delete, page,
                BindingBuilder.bind(add).to(up), BindingBuilder.bind(page).to(up), BindingBuilder.bind(delete).to(down));
    }

    @RabbitListener(id = "ad_update_queue", queues = "ad_update_queue")
    public void updateAds(String position) {
        System.out.println("> ad_update_queue " + position);
    }

    @RabbitListener(id = "search_add_queue", queues = "search_add_queue")
    public void addToSearch(String spuId) {
        System.out.println("> search_add_queue " + spuId);
    }

    @RabbitListener(id = "search_del_queue", queues = "search_del_queue")
    public void deleteFromSearch(String spuId) {
        System.out.println("> search_del_queue " + spuId);
    }

    @RabbitListener(id = "page_create_queue", queues = "page_create_queue")
    public void createPage(String spuId) {
        System.out.println("> page_create_queue " + spuId);
    }
}
