"""The RabbitMQ back end: all that knows of AMQP."""
